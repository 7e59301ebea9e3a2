"""Linear MDPs, whose transitions and rewards are linear in features."""
