"""The losses that models are fitted under."""
