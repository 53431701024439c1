"""What can be read from a text without a model: its sentences, words, values and final answer."""
