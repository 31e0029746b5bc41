"""The fit with MongoEngine. Only this package uses or overrides its private names."""
