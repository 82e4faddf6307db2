"""Judges from a subnet's routes whether a machine there can reach the internet."""

from __future__ import annotations

from typing import TYPE_CHECKING

from provisioner.backends.ec2.api import Ec2Api
from provisioner.backends.ec2.source import Ec2Source

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_ec2.type_defs import FilterTypeDef, RouteTableTypeDef, SubnetTypeDef


def obstacles(api: Ec2Api, source: Ec2Source) -> dict[str, tuple[str, str] | None]:
    """Returns what is wrong with each of the source's subnets and how to mend it, or else None."""

    def read(ec2: EC2Client) -> tuple[list[SubnetTypeDef], list[RouteTableTypeDef]]:
        named: FilterTypeDef = {"Name": "subnet-id", "Values": source.subnets}
        default: FilterTypeDef = {"Name": "default-for-az", "Values": ["true"]}
        subnets = ec2.describe_subnets(Filters=[named if source.subnets else default])["Subnets"]
        if not subnets:
            return [], []
        in_vpcs: FilterTypeDef = {"Name": "vpc-id", "Values": list({s["VpcId"] for s in subnets})}
        pages = ec2.get_paginator("describe_route_tables").paginate(Filters=[in_vpcs])
        return subnets, [table for page in pages for table in page["RouteTables"]]

    subnets, tables = api.call(source.place.name, read, attempts=3)
    return {s["SubnetId"]: _obstacle(s, _table_of(s, tables), source.public_ip) for s in subnets}


def _table_of(subnet: SubnetTypeDef, tables: list[RouteTableTypeDef]) -> RouteTableTypeDef:
    """Returns the subnet's route table. A subnet with none of its own uses its VPC's main one."""
    main: RouteTableTypeDef = {}
    for table in tables:
        for association in table.get("Associations", []):
            if association.get("SubnetId") == subnet["SubnetId"]:
                return table
            if association.get("Main") and table["VpcId"] == subnet["VpcId"]:
                main = table
    return main


def _obstacle(
    subnet: SubnetTypeDef, table: RouteTableTypeDef, public_ip: bool | None
) -> tuple[str, str] | None:
    # GitHub is reached over IPv4, and a route whose target was deleted is a blackhole.
    routes = [
        route
        for route in table.get("Routes", [])
        if route.get("DestinationCidrBlock") == "0.0.0.0/0" and route.get("State") != "blackhole"
    ]
    if not routes:
        fix = "Add a route to a NAT or internet gateway, unless 'pre-runner-script' sets a proxy."
        return "no route to the internet", fix
    has_address = subnet.get("MapPublicIpOnLaunch") if public_ip is None else public_ip
    if routes[0].get("GatewayId", "").startswith("igw-") and not has_address:
        fix = "Set the key 'aws-public-ip' to true, or use a subnet behind a NAT gateway."
        return "no NAT gateway, and machines there get no public address", fix
    return None
