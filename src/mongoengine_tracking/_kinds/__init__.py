"""One file for each kind of tracker. No code outside this folder asks which kind it has."""
