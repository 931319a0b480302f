"""The GraphQL API: its schema, how it is executed, and how it is served."""
