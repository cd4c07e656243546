"""Barriers, and the copies that run while a unit goes on."""
