"""The SQLAlchemy tables, one module a topic. Each module in this package is part of the schema."""
