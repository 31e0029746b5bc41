"""Adding all of one tracker to another, exactly once.

merge.py       the steps of a merge, and the records that let a merge resume
source.py      reading the tracker that is merged, and telling whether it has changed
old_merges.py  finding the sources that an earlier stored format merged
"""
