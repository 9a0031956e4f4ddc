"""Methods that put another solver to work on an easier problem."""
