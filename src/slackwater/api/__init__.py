"""The resources that users write, and the words and units that they are written in."""
