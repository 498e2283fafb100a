"""One module for each name that --target takes. Each defines `TARGET`."""
