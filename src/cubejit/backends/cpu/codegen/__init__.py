"""Turns a lowered program into vector code, in which a *gang* of units runs as the lanes."""
