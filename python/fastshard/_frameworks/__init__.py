"""All that knows a training framework, a module for each."""
