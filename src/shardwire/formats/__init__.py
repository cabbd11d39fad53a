"""What a format declares, how its files are read, and a folder for each format."""
