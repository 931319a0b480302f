"""The schema's types. They only declare: at run time a view stands in each one's place."""
