"""An experiment database for causal studies of language model safety."""
