"""What scripts/compare runs: a module for each kind of comparison."""
