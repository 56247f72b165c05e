"""Says what each built-in node takes and gives. Importing these modules does not import torch."""
