"""Working out the expected outputs, and comparing a candidate's with them."""
