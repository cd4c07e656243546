"""`topk`: `groups` or `sieving` narrows a row down to candidates, and `merging` puts the best in order."""
