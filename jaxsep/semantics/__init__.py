"""What answers mean: entailment, clustering and grading."""
