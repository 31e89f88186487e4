"""From tokens to feature ids: by built-in templates, or from the caller's dicts."""
