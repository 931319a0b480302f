"""The GraphQL types. They only declare fields: at run time, views supply the values."""
