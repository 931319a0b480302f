"""Each page asks for its data and names its template."""
