"""`topk`: `groups` narrows a row down to candidates, and `merging` puts the best of those in order."""
