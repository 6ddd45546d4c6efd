"""From a directory of tables to a study."""
