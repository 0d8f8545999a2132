"""Tables from files as people save them: the clean file's result, or a message that names the cause."""

from probgm.data.files.read import read_annotations, read_table, read_views

__all__ = ["read_annotations", "read_table", "read_views"]
