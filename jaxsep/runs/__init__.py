"""The run folder, and the stages that fill it: labelling, grading and p(True)."""
