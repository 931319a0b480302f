"""The keys by which operations are found, and the problems that they belong to."""

from collections.abc import Sequence

from kledger.store.database import Transaction
from kledger.store.mapper import Recorded
from kledger.views import tables
from kledger.views.operations import keys_of, name_key
from kledger_domain.aggregates import Definition
from kledger_domain.manifests import OperationSpec


def project_operations(transaction: Transaction, batch: Sequence[Recorded]) -> None:
    keys, problems = [], []
    for entry, event in batch:
        if (
            isinstance(event, Definition.Created | Definition.Annotated)
            and event.role == "operation"
        ):
            operation = OperationSpec.model_validate(event.document)
            keys += [{"key": key, "digest": event.key} for key in keys_of(operation, event.key)]
            title = name_key(operation.metadata.title or operation.metadata.name)
            problems.append({"id": operation.problem, "sort_title": title, "since": entry.position})
    transaction.insert_new(tables.operation_keys, keys)
    transaction.insert_new(tables.problems, problems)
