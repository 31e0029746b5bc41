"""One file for each kind of tracker. Nothing outside this folder asks which kind it has."""
