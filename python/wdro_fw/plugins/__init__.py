"""The registry of named parts, and the plugin that holds the built-in ones."""
