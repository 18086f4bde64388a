"""How RocksDB is set up: for bounded memory, cheap misses, and damage that shows."""

from functools import cache
from pathlib import Path

import rocksdict

GROUP_BYTES = 13
"""The start of an index key, which names its group. The Bloom filters know these as well as whole keys."""
UNLOGGED, ONE_GROUP, IN_ORDER = rocksdict.WriteOptions(), rocksdict.ReadOptions(), rocksdict.ReadOptions()
UNLOGGED.disable_wal = True  # type: ignore[method-assign, assignment]  # A property, which the stub calls a method.
ONE_GROUP.set_prefix_same_as_start(True)
IN_ORDER.set_total_order_seek(True)


def open_database(path: Path) -> rocksdict.Rdict:
    # The column family is named, or rocksdict takes its options from a file that has no checksum.
    return rocksdict.Rdict(str(path), _options(), {"default": _options()})


@cache
def _options() -> rocksdict.Options:
    """All of a process's stores share one cache, which also holds their indexes and filters, so memory is bounded."""
    tables = rocksdict.BlockBasedOptions()
    tables.set_block_cache(rocksdict.Cache(32 << 20))
    tables.set_cache_index_and_filter_blocks(True)
    tables.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    tables.set_partition_filters(True)
    tables.set_bloom_filter(10, False)
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(tables)
    options.set_prefix_extractor(rocksdict.SliceTransform.create_max_len_prefix(GROUP_BYTES))
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(8 << 20)
    options.set_max_bytes_for_level_base(64 << 20)
    options.set_level_zero_stop_writes_trigger(1000)  # A write holds the GIL, so it may be slowed but never stopped.
    options.set_max_manifest_file_size(1)  # Always whole, since RocksDB skips a zeroed stretch in a log of edits.
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(1 << 20)
    return options
