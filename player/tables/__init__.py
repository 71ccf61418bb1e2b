"""From a site's file to the rows of a job."""
