"""Reads plant logs. Knows no models.

`files` opens a source as a `Table`, with `header` finding the names. `numbers` reads the signals.
`clock` picks the time column, `times` reads it, and `sampling` finds its sample time, gaps and
runs. `reading` puts these together as a `PlantLog`.
"""

MAX_ROWS = 2_000_000
MAX_BYTES = 500_000_000
