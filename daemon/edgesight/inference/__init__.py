"""Running a model well: choosing a backend, sharing its workers, and failing over."""
