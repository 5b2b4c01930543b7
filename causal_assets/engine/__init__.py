"""Everything that runs a model. It needs torch and transformers alone."""
