version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # The folders mirror the Python package, so generated imports need no rewriting.
    - PACKAGE_DIRECTORY_MATCH
    - SERVICE_SUFFIX
