// The shapes of the broker's JSON. Only the type checker reads this file.

/**
 * @typedef {object} Broker
 * @property {string} id
 * @property {string} address
 * @property {string} state
 * @property {number} clients
 * @property {number} received
 * @property {number} sent
 * @property {number} topics
 * @property {number} subscriptions
 * @property {string[]} linkedTo
 */

/**
 * @typedef {object} Overview
 * @property {number} uptimeMs
 * @property {number} unixMs
 * @property {number} longestWaitSeconds
 * @property {string} version
 * @property {string} self
 * @property {Broker[]} brokers
 * @property {{ peer: string, sentBytes: number, receivedBytes: number, backlogBytes: number }[]} links
 * @property {{ address: string, why: string }[]} unreachable
 * @property {Record<string, number>} metrics
 */

/**
 * @template T
 * @typedef {{ uptimeMs: number, total: number, matched: number, items: T[], missing?: string | null }} Page
 */

/**
 * @typedef {object} Topic
 * @property {string} id
 * @property {string} name
 * @property {"live" | "memory" | "durable"} storage
 * @property {string | null} publisher
 * @property {number} subscribers
 * @property {number} [partitions]
 * @property {string} [retention]
 * @property {number} [retentionBytes]
 * @property {boolean} [compact]
 * @property {string[]} [capture]
 * @property {number | null} [messages]
 * @property {Exchange} [exchange] If it is one too.
 * @property {Rights} may
 */

/** @typedef {{ read: boolean, publish: boolean, change: boolean }} Rights */

/** @typedef {Pick<Topic, "partitions" | "retention" | "retentionBytes" | "compact" | "capture">} Settings */

/**
 * @typedef {object} TreeNode
 * @property {string} name
 * @property {boolean} branch
 * @property {number | null} idleMs
 * @property {Data | null} retained
 * @property {boolean} mayRead
 * @property {boolean} mayReadBelow
 */

/** @typedef {{ levels: { parent: string, partial: boolean, children: TreeNode[] }[], missing: string | null }} Tree */

/** @typedef {{ unacked: number, queued: number, lag: number }} Backlog */

/** @typedef {{ topic: string, group: string | null, backlog: Backlog | null }} Subscription */

/**
 * @typedef {object} Client
 * @property {string} id
 * @property {string} broker
 * @property {string} protocol
 * @property {string | null} address
 * @property {string} user
 * @property {string | null} name Its client id or connection name.
 * @property {string | null} certificate
 * @property {number} connectedMs
 * @property {number} publications
 * @property {number} subscriptionCount
 * @property {Subscription[]} subscriptions In a list, only the first few.
 * @property {Backlog | null} backlog
 * @property {number} unwrittenBytes
 * @property {string} pace
 */

/**
 * @typedef {object} User
 * @property {string} name
 * @property {boolean} hasPassword
 * @property {boolean} fromFile
 * @property {boolean} admin
 * @property {string[]} publish
 * @property {string[]} subscribe
 * @property {{ connections: number | null, rate: number | null, storedBytes: number | null }} limits
 */

/** @typedef {{ what: string, remedy: string, brokers: string[] }} Problem */

/**
 * @typedef {object} Partition
 * @property {number} partition
 * @property {string | null} leader
 * @property {string[]} replicas
 * @property {number} earliest
 * @property {number} latest
 * @property {number} bytes
 */

/**
 * @typedef {object} Member
 * @property {string} consumer
 * @property {string} name
 * @property {number[]} partitions
 * @property {number} unsettled
 * @property {string} [client]
 * @property {{ timestamp: number | null }} [oldest] The first message that it has not finished.
 */

/** @typedef {{ partition: number, committed: number, latest: number, lag: number }} Progress */

/**
 * @typedef {object} Group
 * @property {string} name
 * @property {number} lag
 * @property {Member[]} members
 * @property {Progress[]} partitions
 * @property {object} [queue]
 * @property {number} dead
 * @property {boolean} [internal]
 */

/** @typedef {{ topic: Omit<Topic, "may">, may: Rights, partitions: Partition[] | null, groups: Group[] | null, error: string | null }} Stored */

/**
 * @typedef {object} Exchange
 * @property {string} name
 * @property {string} host
 * @property {string} type
 * @property {boolean} durable
 * @property {boolean} autoDelete
 * @property {boolean} internal
 * @property {boolean} delayed
 * @property {number | null} [waiting]
 * @property {string} [waitingIn]
 * @property {{ publish: boolean, delete: boolean }} may
 * @property {boolean} builtIn
 * @property {string | null} topic
 * @property {number} bindings
 */

/**
 * @typedef {object} Queue
 * @property {string} name
 * @property {string} topic
 * @property {boolean} durable
 * @property {boolean} exclusive
 * @property {boolean} autoDelete
 * @property {string | null} deadLetterExchange
 * @property {number | null} ready
 * @property {number | null} unacked
 * @property {number | null} delayed
 * @property {{ publish: boolean, delete: boolean }} may
 * @property {number | null} consumers
 * @property {number | null} messages
 * @property {number} bindings
 */

/** @typedef {{ exchange: string, queue: string, key: string, may: { delete: boolean } }} Binding */

/** @typedef {string | number[]} Data Text, or the bytes of what is not UTF-8. */

/**
 * @typedef {object} Message
 * @property {string} [topic]
 * @property {number} [partition]
 * @property {number} [offset]
 * @property {Data | null} key
 * @property {Data | null} message
 * @property {number} [created]
 * @property {number} timestamp
 * @property {string} publisher
 * @property {Record<string, Data | null> | [string, Data | null][]} [headers]
 * @property {boolean} [retained] Then it has no timestamp or publisher.
 */

/** @typedef {{ message: string, key?: string, delay?: string, headers?: [string, string][] }} NewMessage */

/** @typedef {{ partition: number, offset: number }} Place */

/** @typedef {{ messages: Message[], next: string, gaps?: { partition: number, earliest: number }[] }} Reading */

/** @typedef {{ kind: string, topic: string, text: string, missed?: number | null }} Notice */

/**
 * @typedef {object} Session
 * @property {boolean} login_required
 * @property {string | null} user
 * @property {boolean} admin
 * @property {{ publish: boolean, subscribe: boolean, declareQueues: boolean, bind: boolean }} may With some name or other.
 */

export {};
