"""`map` and `contiguous`, and with them every strided or turning copy in the library."""
