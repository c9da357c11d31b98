# Written by `fedify-netlify generate` from schemas/config.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import ConfigDict, Field, StrictBool, StrictInt, StrictStr, StringConstraints
from pydantic_core import MISSING
from typing_extensions import TypeAliasType


class SiteAddress(Model):
    """
    The Netlify site that the queues belong to.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    url: Annotated[
        StrictStr | MISSING, Field(description="The site's address. The URL variable by default.")
    ] = MISSING


Requirements = TypeAliasType(
    "Requirements",
    Annotated[
        StrictStr,
        Field(
            description="Packages to pack, as pip requirements, or the path of a uv.lock, pylock.toml, requirements file or pyproject.toml. By default, the first of those in the project's root.",
            min_length=1,
        ),
    ],
)


class PythonConfig(Model):
    """
    What `build` packs, for every Python function.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    version: Annotated[
        StrictStr | MISSING,
        Field(
            description='The CPython to pack, from 3.11. By default, that of the Python that runs `build`.',
            examples=['3.13'],
            pattern='^3\\.(1[1-9]|[2-9][0-9])(\\.[0-9]+)?$',
        ),
    ] = MISSING
    requirements: Annotated[
        list[StrictStr] | Requirements | MISSING,
        Field(
            description="Packages to pack, as pip requirements, or the path of a uv.lock, pylock.toml, requirements file or pyproject.toml. By default, the first of those in the project's root."
        ),
    ] = MISSING
    include: Annotated[
        list[StrictStr] | MISSING, Field(description='More files to pack, as glob patterns.')
    ] = MISSING


class AppRateLimit(Model):
    """
    Netlify answers 429 to requests beyond it, and runs no function for them.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    requests: Annotated[StrictInt, Field(description='How many a window allows.', ge=1)]
    window: Annotated[StrictStr, Field(description='Whole seconds, up to 3 minutes.')] = '1m'
    per: Annotated[
        Literal['ip', 'domain'],
        Field(description="Whether each visitor's address is counted by itself, or all together."),
    ] = 'ip'


Path = TypeAliasType("Path", Annotated[StrictStr, Field(examples=['/api/*'], pattern='^/')])


ExcludedPath = TypeAliasType(
    "ExcludedPath", Annotated[StrictStr, Field(examples=['/api/*'], pattern='^/')]
)


class AppConfig(Model):
    """
    An ASGI or WSGI app, in a function of its own.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    app: Annotated[
        StrictStr,
        Field(
            description='module:name of the app, or of a function without arguments that returns it.',
            examples=['web:app'],
            pattern='^[A-Za-z_][\\w.\\x80-\\uffff]*:[A-Za-z_][\\w.\\x80-\\uffff]*$',
        ),
    ]
    paths: Annotated[
        list[Path], Field(description='The paths that it answers, as URL patterns.', min_length=1)
    ]
    excluded_paths: Annotated[
        list[ExcludedPath] | MISSING,
        Field(description='Those among them that it leaves to others.'),
    ] = MISSING
    prefer_static: Annotated[
        StrictBool, Field(description='A static file at the same path wins.')
    ] = False
    rate_limit: AppRateLimit | MISSING = MISSING
    memory: Annotated[
        StrictInt | MISSING,
        Field(
            description="The function's memory, in MB. Netlify gives 1024 by default.",
            ge=1024,
            le=4096,
        ),
    ] = MISSING
    region: Annotated[
        Literal['cmh', 'dub', 'fra', 'gru', 'iad', 'lhr', 'nrt', 'pdx', 'sfo', 'sin', 'syd', 'yul']
        | MISSING,
        Field(description="Where the function runs. The site's region by default."),
    ] = MISSING
    contexts: Annotated[
        list[Literal['production', 'deploy-preview', 'branch-deploy', 'preview-server', 'dev']],
        Field(description='The deploy contexts in which the app runs.', min_length=1),
    ] = ['production', 'dev']
    timeout: Annotated[
        StrictStr,
        Field(
            description='The longest that a request may take, with the work after its response. The default is the most.'
        ),
    ] = '58s'


class DjangoConfig(Model):
    """
    A Django project, which is set up before any handler is imported.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    settings: Annotated[
        StrictStr,
        Field(
            description='The settings module, unless DJANGO_SETTINGS_MODULE names another.',
            examples=['mysite.settings'],
            pattern='^[A-Za-z_][A-Za-z0-9_]*(\\.[A-Za-z_][A-Za-z0-9_]*)*$',
        ),
    ]
    migrate: Annotated[
        StrictBool | MISSING,
        Field(
            description='Whether a build on Netlify runs the migrations. By default it does if the site has an app.'
        ),
    ] = MISSING


class TtlRule(Model):
    """
    A lifetime for the keys that start with a prefix.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    prefix: Annotated[list[StrictStr], Field(description='The first parts of a key.')]
    ttl: Annotated[StrictStr, Field(description='How long such entries live.')]


class BlobsStoreConfig(Model):
    """
    Netlify Blobs.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['netlify-blobs']
    name: Annotated[
        StrictStr | MISSING,
        Field(
            description="The Blobs store. This entry's name by default.",
            examples=['fedify'],
            max_length=64,
            min_length=1,
            pattern='^[^/]+$',
        ),
    ] = MISSING
    consistency: Annotated[
        Literal['strong', 'eventual'],
        Field(description='For get and list. Compare-and-set and ordering always read strongly.'),
    ] = 'strong'
    scope: Annotated[
        Literal['site', 'deploy'], Field(description='Whether the store outlives a deploy.')
    ] = 'site'
    region: Annotated[StrictStr | MISSING, Field(description='The Blobs region.')] = MISSING
    previews: Annotated[
        Literal['apart', 'shared'],
        Field(description="Whether each preview has a store of its own, or uses production's."),
    ] = 'apart'
    ttls: Annotated[
        list[TtlRule] | MISSING,
        Field(description='Lifetimes for writes that give none. The longest prefix wins.'),
    ] = MISSING


class PostgresStoreConfig(Model):
    """
    A PostgreSQL table.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['postgres']
    url: Annotated[
        StrictStr | MISSING, Field(description='The connection string. NETLIFY_DB_URL by default.')
    ] = MISSING
    table: Annotated[
        StrictStr, Field(description='The table, with its schema if need be.', min_length=1)
    ] = 'fedify_kv_v2'
    initialized: Annotated[StrictBool, Field(description='The table exists: run no DDL.')] = False
    unlogged: Annotated[StrictBool, Field(description='Faster, but emptied by a crash.')] = False
    previews: Annotated[
        Literal['apart', 'shared'],
        Field(description='Whether a preview may write to the database at `url`.'),
    ] = 'apart'
    ttls: Annotated[
        list[TtlRule] | MISSING,
        Field(description='Lifetimes for writes that give none. The longest prefix wins.'),
    ] = MISSING


class D1StoreConfig(Model):
    """
    Cloudflare D1.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['cloudflare-d1']
    database_id: Annotated[StrictStr, Field(description='The D1 database.', min_length=1)]
    table: Annotated[StrictStr, Field(description='The entry table.')] = 'fedify_kv'
    initialized: Annotated[StrictBool, Field(description='The tables exist: run no DDL.')] = False
    account_id: Annotated[
        StrictStr | MISSING,
        Field(description='The Cloudflare account. CLOUDFLARE_ACCOUNT_ID by default.'),
    ] = MISSING
    url: Annotated[
        StrictStr | MISSING,
        Field(description="The API's base URL, or that of the exported proxy Worker."),
    ] = MISSING
    rate_limit: Annotated[
        StrictInt | MISSING,
        Field(
            description="Calls allowed in five minutes; 0 for no limit. By default, under the REST API's limit, and none for a proxy.",
            ge=0,
        ),
    ] = MISSING
    binding: Annotated[
        StrictStr | MISSING,
        Field(
            description='The name of the binding in the exported proxy Worker.',
            examples=['FEDIFY_MAIN'],
            pattern='^[A-Za-z_][A-Za-z0-9_]*$',
        ),
    ] = MISSING
    previews: Annotated[
        Literal['apart', 'shared'], Field(description='Whether a preview may write to it.')
    ] = 'apart'
    ttls: Annotated[
        list[TtlRule] | MISSING,
        Field(description='Lifetimes for writes that give none. The longest prefix wins.'),
    ] = MISSING


class WorkersKvStoreConfig(Model):
    """
    Workers KV. It has no compare-and-set.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['cloudflare-kv']
    namespace_id: Annotated[StrictStr, Field(description='The KV namespace.', min_length=1)]
    account_id: Annotated[
        StrictStr | MISSING,
        Field(description='The Cloudflare account. CLOUDFLARE_ACCOUNT_ID by default.'),
    ] = MISSING
    url: Annotated[
        StrictStr | MISSING,
        Field(description="The API's base URL, or that of the exported proxy Worker."),
    ] = MISSING
    rate_limit: Annotated[
        StrictInt | MISSING,
        Field(
            description="Calls allowed in five minutes; 0 for no limit. By default, under the REST API's limit, and none for a proxy.",
            ge=0,
        ),
    ] = MISSING
    binding: Annotated[
        StrictStr | MISSING,
        Field(
            description='The name of the binding in the exported proxy Worker.',
            examples=['FEDIFY_MAIN'],
            pattern='^[A-Za-z_][A-Za-z0-9_]*$',
        ),
    ] = MISSING
    previews: Annotated[
        Literal['apart', 'shared'], Field(description='Whether a preview may write to it.')
    ] = 'apart'
    ttls: Annotated[
        list[TtlRule] | MISSING,
        Field(description='Lifetimes for writes that give none. The longest prefix wins.'),
    ] = MISSING


class MemoryStoreConfig(Model):
    """
    This process's memory, for tests.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['memory']
    ttls: Annotated[
        list[TtlRule] | MISSING,
        Field(description='Lifetimes for writes that give none. The longest prefix wins.'),
    ] = MISSING


class ExponentialBackoff(Model):
    """
    Waits that grow by a factor.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    initial: Annotated[StrictStr, Field(description='The wait before the first retry.')] = '5s'
    factor: Annotated[float, Field(description='What each wait is multiplied by.', ge=1.0)] = 2
    max_delay: Annotated[StrictStr, Field(description='The longest wait.')] = '1h'


Backoff = TypeAliasType(
    "Backoff",
    Annotated[
        list[StrictStr],
        Field(
            description='The waits between attempts: a rule, or a list whose last item repeats.',
            min_length=1,
        ),
    ],
)


class RetriesConfig(Model):
    """
    How often, and when, a failed message runs again.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    max: Annotated[
        StrictInt, Field(description='Retries after the first attempt.', ge=0, le=1000)
    ] = 4
    backoff: Annotated[
        ExponentialBackoff | Backoff | MISSING,
        Field(description='The waits between attempts: a rule, or a list whose last item repeats.'),
    ] = MISSING


class OrderingConfig(Model):
    """
    Runs the messages of one ordering key in sequence, one at a time.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    store: Annotated[
        StrictStr | MISSING,
        Field(
            description="The store of the ordering state. It needs compare-and-set. By default the queue's.",
            min_length=1,
        ),
    ] = MISSING
    retry_delay: Annotated[
        StrictStr,
        Field(description='The first sleep of an event whose store or worker is out of reach.'),
    ] = '5s'
    gap_timeout: Annotated[
        StrictStr | Literal[False] | MISSING,
        Field(
            description='Releases a sequence that was never sent, this long after it was due. With a Python consumer it is 1h by default. With `false`, the key waits until you skip the sequence.'
        ),
    ] = MISSING


class DeduplicationConfig(Model):
    """
    Drops a task whose deduplication key was used lately.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    store: Annotated[
        StrictStr | MISSING,
        Field(
            description="The store of the deduplication marks. It needs compare-and-set. By default the queue's.",
            min_length=1,
        ),
    ] = MISSING
    ttl: Annotated[StrictStr, Field(description='How long a deduplication key holds.')] = '1h'


class JobsConfig(Model):
    """
    Keeps a record of each task: its state, progress, steps and result.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    store: Annotated[
        StrictStr | MISSING,
        Field(
            description="The store of the records. It needs compare-and-set. By default the queue's.",
            min_length=1,
        ),
    ] = MISSING
    keep: Annotated[
        StrictStr, Field(description='How long a record stays after its job has ended.')
    ] = '7d'


class LimitsConfig(Model):
    """
    Where the tasks' `rate` and `concurrency` are counted. Without it, that is the store of `jobs`, `ordering` or `deduplication`.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    store: Annotated[StrictStr, Field(description='A store with compare-and-set.')]


class DeadLettersConfig(Model):
    """
    What is kept about dead letters.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    store: Annotated[
        StrictStr,
        Field(
            description='Where Python consumers record why an event died; a cloudflare queue keeps its whole dead letters there. By default the ordering store, else the deduplication store.',
            min_length=1,
        ),
    ]


class DeliveryConfig(Model):
    """
    How activities are delivered to inboxes.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    allow_private_address: Annotated[
        StrictBool, Field(description='Deliver to private and loopback addresses. For tests only.')
    ] = False
    store: Annotated[
        StrictStr | MISSING,
        Field(
            description='Where signature schemes and handled activities are remembered. By default the deduplication store, else the ordering store.',
            min_length=1,
        ),
    ] = MISSING
    circuit_breaker: Annotated[
        StrictBool | MISSING,
        Field(
            description='Hold all that is meant for a failing host, and probe it every 30 minutes for up to 7 days. It needs `ordering`, and is on by default with a Python consumer.'
        ),
    ] = MISSING
    first_knock: Annotated[
        Literal['rfc9421', 'draft-cavage-http-signatures-12'],
        Field(
            description='The signature scheme tried first, unless a server has refused it or has only shown draft signatures.'
        ),
    ] = 'rfc9421'
    timeout: Annotated[
        StrictStr, Field(description='The longest that one request to an inbox may take.')
    ] = '10s'


Rate = TypeAliasType(
    "Rate",
    Annotated[
        StrictStr,
        Field(
            description='The most runs that may start in a period, across all instances, such as `10/s` or `5/10m`.',
            min_length=1,
        ),
    ],
)


Concurrency = TypeAliasType(
    "Concurrency",
    Annotated[
        StrictInt,
        Field(description='The most runs at a time, across all instances.', ge=1, le=1000),
    ],
)


Schedule = TypeAliasType(
    "Schedule",
    Annotated[
        StrictStr,
        Field(
            description='When the task runs by itself: a cron expression in UTC, or one with its time zone.',
            min_length=1,
        ),
    ],
)


class EventFilter(Model):
    """
    Becomes eventFilter. Netlify drops what no workload takes.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Annotated[
        list[Literal['fanout', 'inbox', 'outbox', 'task']] | MISSING,
        Field(description='Take only these message types.', min_length=1),
    ] = MISSING
    task: Annotated[
        list[StrictStr] | MISSING,
        Field(description='Of task messages, take only these names.', min_length=1),
    ] = MISSING


class ScheduleConfig(Model):
    """
    A cron schedule.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    cron: Annotated[
        StrictStr,
        Field(
            description='Minute, hour, day, month and weekday, as in `0 9 * * MON`. Or a name such as `@daily`.',
            min_length=1,
        ),
    ]
    timezone: Annotated[
        StrictStr, Field(description='An IANA name, such as Europe/Berlin.', min_length=1)
    ] = 'UTC'


class RemoteConsumer(Model):
    """
    A Python worker that the function calls.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['remote']
    handler: Annotated[
        StrictStr,
        Field(
            description='module:name of an object with process_queued_task, or of a factory called with each event.',
            examples=['app:federation'],
            pattern='^[A-Za-z_][\\w.\\x80-\\uffff]*:[A-Za-z_][\\w.\\x80-\\uffff]*$',
        ),
    ]
    context_data: Annotated[
        StrictStr | MISSING,
        Field(
            description='module:name of a function called with each event.',
            examples=['app:context'],
            pattern='^[A-Za-z_][\\w.\\x80-\\uffff]*:[A-Za-z_][\\w.\\x80-\\uffff]*$',
        ),
    ] = MISSING
    url: Annotated[
        StrictStr, Field(description='Where the worker serves this queue.', min_length=1)
    ] = '${WORKER_URL}'


class PythonConsumer(Model):
    """
    The Python handler, inside the function.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['python']
    handler: Annotated[
        StrictStr,
        Field(
            description='module:name of an object with process_queued_task, or of a factory called with each event.',
            examples=['app:federation'],
            pattern='^[A-Za-z_][\\w.\\x80-\\uffff]*:[A-Za-z_][\\w.\\x80-\\uffff]*$',
        ),
    ]
    context_data: Annotated[
        StrictStr | MISSING,
        Field(
            description='module:name of a function called with each event.',
            examples=['app:context'],
            pattern='^[A-Za-z_][\\w.\\x80-\\uffff]*:[A-Za-z_][\\w.\\x80-\\uffff]*$',
        ),
    ] = MISSING
    requirements: Annotated[
        list[StrictStr] | MISSING,
        Field(
            description="Packages for this queue's function alone, beside those of `python.requirements`."
        ),
    ] = MISSING
    include: Annotated[
        list[StrictStr] | MISSING,
        Field(description='Files to pack, beside those of `python.include`.'),
    ] = MISSING


class FedifyConsumer(Model):
    """
    Fedify's own handler, in TypeScript.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['fedify']
    builder: Annotated[
        StrictStr,
        Field(
            description="path:export of the site's FederationBuilder.",
            examples=['src/federation.ts:builder'],
            pattern='^.+:[A-Za-z_$][A-Za-z0-9_$]*$',
        ),
    ] = 'src/federation.ts:builder'
    context_data: Annotated[
        StrictStr | MISSING,
        Field(
            description='path:export of a function called with each event.',
            examples=['src/federation.ts:contextData'],
            pattern='^.+:[A-Za-z_$][A-Za-z0-9_$]*$',
        ),
    ] = MISSING
    store: Annotated[
        StrictStr | MISSING,
        Field(
            description="The federation's store. By default the ordering store, else the only store.",
            min_length=1,
        ),
    ] = MISSING


class CloudflareOrderingConfig(Model):
    """
    Best-effort ordering, by a lock for each key.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    store: Annotated[
        StrictStr, Field(description='The cloudflare-kv store that holds the locks.', min_length=1)
    ]
    key_prefix: Annotated[StrictStr, Field(description="The start of each lock's key.")] = (
        '__fedify_ordering_'
    )
    lock_ttl: Annotated[StrictStr, Field(description='How long a lock lasts; 60 s at least.')] = (
        '60s'
    )


class PullConsumer(Model):
    """
    A Python worker that pulls over HTTP.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['remote'] = 'remote'
    handler: Annotated[
        StrictStr,
        Field(
            description='module:name of an object with process_queued_task, or of a factory called with each event.',
            examples=['app:federation'],
            pattern='^[A-Za-z_][\\w.\\x80-\\uffff]*:[A-Za-z_][\\w.\\x80-\\uffff]*$',
        ),
    ]
    context_data: Annotated[
        StrictStr | MISSING,
        Field(
            description='module:name of a function called with each event.',
            examples=['app:context'],
            pattern='^[A-Za-z_][\\w.\\x80-\\uffff]*:[A-Za-z_][\\w.\\x80-\\uffff]*$',
        ),
    ] = MISSING
    concurrency: Annotated[StrictInt, Field(description='Messages in progress at once.', ge=1)] = 10
    timeout: Annotated[StrictStr, Field(description='The longest that one message may run.')] = '5m'
    poll_interval: Annotated[
        StrictStr, Field(description='The wait after finding the queue empty.')
    ] = '5s'


StoreConfig = TypeAliasType(
    "StoreConfig",
    Annotated[
        BlobsStoreConfig
        | PostgresStoreConfig
        | D1StoreConfig
        | WorkersKvStoreConfig
        | MemoryStoreConfig,
        Field(description='One store, of any type.', discriminator='type'),
    ],
)


BlockedItem = TypeAliasType(
    "BlockedItem",
    Annotated[
        StrictStr,
        Field(
            examples=['spam.example', '@troll@example.com'],
            pattern='^(https?://[^\\s/]+/\\S+|(@?[^\\s@/:]+@)?[^\\s@/:*.]+(\\.[^\\s@/:*.]+)*(:[0-9]+)?)$',
        ),
    ],
)


PinnedItem = TypeAliasType("PinnedItem", Annotated[StrictStr, Field(min_length=1)])


Alias = TypeAliasType(
    "Alias",
    Annotated[
        StrictStr,
        Field(
            examples=['@me@old.example'],
            pattern='^(https?://[^\\s/]+/\\S+|@?[^\\s@/:]+@[^\\s@/]+)$',
        ),
    ],
)


OnlyItem = TypeAliasType(
    "OnlyItem",
    Annotated[StrictStr, Field(examples=['/posts/*', '#notes'], pattern='^(/\\S*|#\\S.*)$')],
)


SkipItem = TypeAliasType(
    "SkipItem",
    Annotated[StrictStr, Field(examples=['/posts/*', '#notes'], pattern='^(/\\S*|#\\S.*)$')],
)


class ActorConfig(Model):
    """
    A fediverse account.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    queue: Annotated[
        StrictStr | MISSING,
        Field(
            description="The queue that receives and delivers for it. All actors of a site share one. By default the site's only queue. A site with none gets `actors`, which needs no code.",
            min_length=1,
        ),
    ] = MISSING
    store: Annotated[
        StrictStr | MISSING,
        Field(
            description="Where keys, followers and posts are kept. By default the ordering store of `queue`, and without that key the site's default store. All actors of a site share one.",
            min_length=1,
        ),
    ] = MISSING
    name: Annotated[
        StrictStr | MISSING,
        Field(description='The name that people see. By default, that in the handle.'),
    ] = MISSING
    summary: Annotated[StrictStr | MISSING, Field(description='A description, as plain text.')] = (
        MISSING
    )
    type: Annotated[
        Literal['Person', 'Service', 'Organization', 'Application'],
        Field(
            description='The kind of account. Mastodon marks a Service or an Application as automated.'
        ),
    ] = 'Person'
    url: Annotated[
        StrictStr,
        Field(
            description='The page that browsers are sent to, as a path or a URL.',
            examples=['/about/'],
            pattern='^(https?://[^\\s/]|/)\\S*$',
        ),
    ] = '/'
    icon: Annotated[
        StrictStr | MISSING,
        Field(
            description='The avatar, as a path or a URL.',
            examples=['/avatar.png'],
            pattern='^(https?://[^\\s/]|/)\\S*$',
        ),
    ] = MISSING
    image: Annotated[
        StrictStr | MISSING,
        Field(
            description='The banner, as a path or a URL.',
            examples=['/banner.png'],
            pattern='^(https?://[^\\s/]|/)\\S*$',
        ),
    ] = MISSING
    fields: Annotated[
        dict[str, StrictStr] | MISSING,
        Field(description="The profile's table: labels with their text or URL."),
    ] = MISSING
    follows: Annotated[
        Literal['accept', 'manual'],
        Field(description='Whether a follower is accepted at once, or held for approval.'),
    ] = 'accept'
    show_followers: Annotated[
        StrictBool,
        Field(description='Whether anyone may list the followers. Their number is always shown.'),
    ] = True
    reactions: Annotated[
        StrictBool | Literal['approve'],
        Field(
            description='Keep the likes, boosts and public replies of public posts, and serve them for pages to show. With `approve`, each reply waits for you.'
        ),
    ] = False
    key_variable: Annotated[
        StrictStr | MISSING,
        Field(
            description='The name of the variable that holds the private RSA key, as PEM or a JWK. By default a key is made once, and kept in the store.',
            examples=['ACTOR_KEY'],
            pattern='^[A-Za-z_][A-Za-z0-9_]*$',
        ),
    ] = MISSING
    blocked: Annotated[
        list[BlockedItem] | MISSING,
        Field(
            description='Domains, with their subdomains, and accounts by handle or id.',
            max_length=5000,
        ),
    ] = MISSING
    server_rate: Annotated[
        StrictStr,
        Field(
            description="How many activities one server, with its subdomains, may send before it is told to come back later. The site's actors share the highest.",
            examples=['3000/h'],
        ),
    ] = '600/5m'
    notify: Annotated[
        StrictBool,
        Field(
            description='Tell `alerts.webhook` of each reply, mention, direct message, follow and report, without its text.'
        ),
    ] = False
    discoverable: Annotated[
        StrictBool | MISSING,
        Field(
            description='Whether other servers may suggest the account, and list it in their directories. By default, only with `feed`.'
        ),
    ] = MISSING
    indexable: Annotated[
        StrictBool | MISSING,
        Field(
            description='Whether other servers may offer its public posts in their search. By default, only with `feed`.'
        ),
    ] = MISSING
    pinned: Annotated[
        list[PinnedItem] | MISSING,
        Field(
            description='The slugs of the public posts that its profile shows first.', max_length=20
        ),
    ] = MISSING
    quotes: Annotated[
        StrictBool,
        Field(
            description='Consent to quotes of its public posts by anyone who is not blocked (FEP-044f).'
        ),
    ] = False
    aliases: Annotated[
        list[Alias] | MISSING,
        Field(
            description='Accounts that may move their followers here, by handle or id.',
            max_length=10,
        ),
    ] = MISSING
    feed: Annotated[
        StrictStr | MISSING,
        Field(
            description="An Atom, RSS or JSON feed, as a path or a URL. The actor's posts follow it after each production deploy.",
            examples=['/index.xml'],
            pattern='^(https?://[^\\s/]|/)\\S*$',
        ),
    ] = MISSING
    only: Annotated[
        list[OnlyItem] | MISSING,
        Field(
            description='Of a feed, only entries that match one of these federate: a path, with `*` for anything, or "#category".'
        ),
    ] = MISSING
    skip: Annotated[
        list[SkipItem] | MISSING,
        Field(description='Entries of a feed that never federate, written as for `only`.'),
    ] = MISSING


class AlertsConfig(Model):
    """
    Who is told of dead letters, lost or overdue work, and missed schedules.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    webhook: Annotated[
        StrictStr,
        Field(
            description='An incoming webhook of Slack or Discord, or any address that takes their JSON. Write it as `${NAME}`, since it is a secret.',
            min_length=1,
        ),
    ]


class KeyedRate(Model):
    """
    A rate for each value of a key.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    limit: Annotated[
        StrictStr,
        Field(
            description='The most runs that may start in a period, across all instances, such as `10/s` or `5/10m`.',
            min_length=1,
        ),
    ]
    key: Annotated[
        StrictStr,
        Field(
            description="A member of the task's payload. Each of its values has the limit to itself.",
            min_length=1,
        ),
    ]


class KeyedConcurrency(Model):
    """
    A concurrency for each value of a key.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    limit: Annotated[
        StrictInt,
        Field(description='The most runs at a time, across all instances.', ge=1, le=1000),
    ]
    key: Annotated[
        StrictStr,
        Field(
            description="A member of the task's payload. Each of its values has the limit to itself.",
            min_length=1,
        ),
    ]


class DebounceConfig(Model):
    """
    Runs only the last of the payloads that come close together.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    period: Annotated[StrictStr, Field(description='How long no new payload must have come.')]
    key: Annotated[
        StrictStr | MISSING,
        Field(
            description="A member of the task's payload. Each of its values is debounced by itself.",
            min_length=1,
        ),
    ] = MISSING
    longest: Annotated[
        StrictStr | MISSING,
        Field(description='The longest wait from the first payload, even if more keep coming.'),
    ] = MISSING


class TaskConfig(Model):
    """
    A declared task.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    schema_: Annotated[
        StrictStr | MISSING,
        Field(
            alias='schema', description="A JSON Schema file for the task's payload.", min_length=1
        ),
    ] = MISSING
    rate: Annotated[
        Rate | KeyedRate | MISSING,
        Field(
            description='The most runs that may start in a period, across all instances, such as `10/s` or `5/10m`.'
        ),
    ] = MISSING
    concurrency: Annotated[
        Concurrency | KeyedConcurrency | MISSING,
        Field(description='The most runs at a time, across all instances.'),
    ] = MISSING
    schedule: Annotated[
        Schedule | ScheduleConfig | MISSING,
        Field(
            description='When the task runs by itself: a cron expression in UTC, or one with its time zone.'
        ),
    ] = MISSING
    trigger: Annotated[
        Literal['deploy-succeeded', 'form-submitted'] | MISSING,
        Field(description='The site event that enqueues the task.'),
    ] = MISSING
    retries: Annotated[
        StrictInt | MISSING,
        Field(
            description="How often it is retried, in place of the queue's `retries.max`.",
            ge=0,
            le=1000,
        ),
    ] = MISSING
    timeout: Annotated[
        StrictStr | MISSING,
        Field(
            description='The longest that it may run at a stretch. On Netlify, a task with over 22s runs in a background function, for up to 14m55s.'
        ),
    ] = MISSING
    job: Annotated[
        StrictBool,
        Field(
            description='With `false` the task has no record, steps or note. It then costs one request, and Netlify may lose it. A task with a `trigger` keeps its note.'
        ),
    ] = True
    debounce: DebounceConfig | MISSING = MISSING


class NetlifyQueueConfig(Model):
    """
    Netlify Async Workloads.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['netlify'] = 'netlify'
    event: Annotated[StrictStr, Field(description='The event name, in Latin-1.', min_length=1)] = (
        'fedify:queue'
    )
    function: Annotated[
        StrictStr | MISSING,
        Field(
            description="The function's name; the queue's by default. A rename strands waiting events.",
            examples=['main-2'],
            pattern='^[A-Za-z0-9][A-Za-z0-9_-]*$',
        ),
    ] = MISSING
    store: Annotated[
        StrictStr | MISSING,
        Field(
            description='Where the queue keeps its order, jobs, deduplication marks and limits, unless a section names another store. By default a Blobs store named `fedify-netlify`. Changing it moves no data.',
            min_length=1,
        ),
    ] = MISSING
    retries: RetriesConfig | MISSING = MISSING
    deduplication: DeduplicationConfig | MISSING = MISSING
    delivery: DeliveryConfig | MISSING = MISSING
    dead_letters: DeadLettersConfig | MISSING = MISSING
    limits: LimitsConfig | MISSING = MISSING
    jobs: Annotated[
        JobsConfig | StrictBool | MISSING,
        Field(
            description='Keeps a record of each task. With a Python consumer it is on by default. With `false`, a task costs no store request, and Netlify may lose it.'
        ),
    ] = MISSING
    tasks: Annotated[
        dict[str, TaskConfig] | MISSING,
        Field(description="Each task's payload schema and options, by its name."),
    ] = MISSING
    ordering: OrderingConfig | MISSING = MISSING
    contexts: Annotated[
        list[Literal['production', 'deploy-preview', 'branch-deploy', 'preview-server', 'dev']],
        Field(description='The deploy contexts in which the queue runs.', min_length=1),
    ] = ['production', 'dev']
    background: Annotated[
        StrictBool,
        Field(description='Run as a background function: 15 minutes, and events of 256 KB.'),
    ] = False
    batch_size: Annotated[
        StrictInt, Field(description='Events in one router request.', ge=1, le=1000)
    ] = 1
    priority: Annotated[
        StrictInt | MISSING, Field(description='The priority of its events.', ge=-50, le=50)
    ] = MISSING
    filter: EventFilter | MISSING = MISSING
    consumer: Annotated[
        Annotated[RemoteConsumer | PythonConsumer | FedifyConsumer, Field(discriminator='type')]
        | MISSING,
        Field(
            description='What runs the messages. Without it, the queue is only sent to and operated.'
        ),
    ] = MISSING


class CloudflareQueueConfig(Model):
    """
    Cloudflare Queues.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    type: Literal['cloudflare']
    queue_id: Annotated[StrictStr, Field(description="The queue's id, not its name.", min_length=1)]
    queue_name: Annotated[
        StrictStr | MISSING,
        Field(
            description="The queue's name at Cloudflare, for the exported proxy Worker's binding. This entry's name by default.",
            min_length=1,
        ),
    ] = MISSING
    account_id: Annotated[
        StrictStr | MISSING,
        Field(description='The Cloudflare account. CLOUDFLARE_ACCOUNT_ID by default.'),
    ] = MISSING
    url: Annotated[
        StrictStr | MISSING,
        Field(description="The API's base URL, or that of the exported proxy Worker."),
    ] = MISSING
    rate_limit: Annotated[
        StrictInt | MISSING,
        Field(
            description="Calls allowed in five minutes; 0 for no limit. By default, under the REST API's limit, and none for a proxy.",
            ge=0,
        ),
    ] = MISSING
    binding: Annotated[
        StrictStr | MISSING,
        Field(
            description='The name of the binding in the exported proxy Worker.',
            examples=['FEDIFY_MAIN'],
            pattern='^[A-Za-z_][A-Za-z0-9_]*$',
        ),
    ] = MISSING
    retries: RetriesConfig | MISSING = MISSING
    deduplication: DeduplicationConfig | MISSING = MISSING
    delivery: DeliveryConfig | MISSING = MISSING
    dead_letters: DeadLettersConfig | MISSING = MISSING
    limits: LimitsConfig | MISSING = MISSING
    jobs: JobsConfig | MISSING = MISSING
    tasks: Annotated[
        dict[str, TaskConfig] | MISSING,
        Field(description="Each task's payload schema and options, by its name."),
    ] = MISSING
    ordering: CloudflareOrderingConfig | MISSING = MISSING
    consumer: PullConsumer | MISSING = MISSING


QueueConfig = TypeAliasType(
    "QueueConfig",
    Annotated[
        NetlifyQueueConfig | CloudflareQueueConfig, Field(description='One queue, of any type.')
    ],
)


class SiteConfig(Model):
    """
    fedify-netlify.yaml: the stores and queues of one site.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    version: Annotated[Literal[1], Field(description="The version of this file's format.")]
    site: SiteAddress | MISSING = MISSING
    alerts: AlertsConfig | MISSING = MISSING
    python: PythonConfig | MISSING = MISSING
    django: DjangoConfig | MISSING = MISSING
    stores: Annotated[
        dict[
            Annotated[str, StringConstraints(pattern=r'^[A-Za-z0-9][A-Za-z0-9_-]*$', strict=True)],
            StoreConfig,
        ]
        | MISSING,
        Field(description='Key-value stores, by name.'),
    ] = MISSING
    apps: Annotated[
        dict[
            Annotated[str, StringConstraints(pattern=r'^[A-Za-z0-9][A-Za-z0-9_-]*$', strict=True)],
            AppConfig,
        ]
        | MISSING,
        Field(description='Web apps, by the name of their function.'),
    ] = MISSING
    queues: Annotated[
        dict[
            Annotated[str, StringConstraints(pattern=r'^[A-Za-z0-9][A-Za-z0-9_-]*$', strict=True)],
            QueueConfig,
        ]
        | MISSING,
        Field(description='Queues, by name.'),
    ] = MISSING
    actors: Annotated[
        dict[
            Annotated[
                str,
                StringConstraints(pattern=r'^[a-z0-9_]([a-z0-9_.-]{0,62}[a-z0-9_])?$', strict=True),
            ],
            ActorConfig,
        ]
        | MISSING,
        Field(description='Fediverse accounts, by the name in their handle.'),
    ] = MISSING
