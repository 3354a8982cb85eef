"""The command line, and running its commands on clusters."""
