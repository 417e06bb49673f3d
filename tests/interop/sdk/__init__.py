"""The scenarios that every client library runs."""
