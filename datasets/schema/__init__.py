"""The data classes, the study.yaml model and the input error."""
