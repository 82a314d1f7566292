"""One module for each format that `overlace export` writes."""
