"""`python -m cubejit`."""

from cubejit.cli import app

app(prog_name="cubejit")
