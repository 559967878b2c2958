"""The largest inputs that the package takes. docs/inputs.md states them."""

MAX_CLASSES = 200
MAX_FEATURES = 2_000
MAX_CELLS = 20_000
# Each cell keeps a classes-by-classes matrix.
MAX_CELL_ENTRIES = 20_000_000
# Basis functions times classes, in one cell.
MAX_BASIS_RATES = 400
