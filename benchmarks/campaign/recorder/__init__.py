"""The programs on which `overlace record` is checked."""
