"""One file for each torso."""
