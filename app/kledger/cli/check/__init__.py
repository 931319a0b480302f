"""The commands that measure code, or that ask for it to be measured."""
