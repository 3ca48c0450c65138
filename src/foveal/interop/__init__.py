"""The interfaces of other engines, so that an existing script changes one import."""
