"""Find out which attention module to add to a CNN, where, and whether it helped."""
