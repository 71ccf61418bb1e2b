"""The end of a training job: a site's choice of model, and its certificate."""
