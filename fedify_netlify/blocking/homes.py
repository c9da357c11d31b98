"""Where each blocking name is defined. A class has the name of its async form."""

HOMES = {
    "blocking.actors": "Actor",
    "blocking.cloudflare": "WorkersD1KvStore WorkersKvStore WorkersMessageQueue",
    "blocking.contracts": "AtomicKvStore CasKvStore KvStore MemoryKvStore MessageQueue",
    "blocking.federation": "Context Federation Job=BlockingJob Task=BlockingTask",
    "blocking.netlify": "AsyncWorkloadsClient BlobStore Files NetlifyBlobsKvStore "
    "NetlifyMessageQueue create_netlify_queue_handler get_deploy_store get_store",
    "blocking.postgres": "PostgresKvStore",
    "blocking.site": "Site load",
}
