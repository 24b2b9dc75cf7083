"""Hosts with only IPv6, and links that are cut."""

ONLY_IPV6 = (
    "ip link add one type veth peer name other; ip link set other up; "
    "ip address add fd00::1/64 dev one nodad; ip link set one up"
)


def test_the_defaults_work_with_only_ipv6(in_own_network):
    script = """
        import asyncio, ucxx
        from distributed.comm import connect, listen
        async def main():
            listener = ucxx.create_listener(lambda ep: ep.send_obj(b"hello"))
            ep = await ucxx.create_endpoint(ucxx.get_address(), listener.port)
            print(ucxx.get_address(), ucxx.get_address("one"), (await ep.recv_obj()).decode())
            async with listen("ucx://", lambda comm: comm.write("dask")) as server:
                comm = await connect(server.contact_address)
                print(server.contact_address.startswith("ucx://[fd00::1]:"), await comm.read())
                await comm.close()
        asyncio.run(main())
    """
    assert in_own_network(ONLY_IPV6, script, UCX_TLS="tcp") == "fd00::1 fd00::1 hello\nTrue dask\n"


def test_a_dask_comm_notices_a_cut_link_by_dasks_own_setting(in_own_network):
    script = """
        import asyncio, subprocess, ucxx
        from distributed.comm import CommClosedError, connect, listen
        async def main():
            async with listen("ucx://127.0.0.1", lambda comm: asyncio.sleep(999, comm)) as server:
                comm = await connect(server.contact_address)
                subprocess.run("ip link set lo down".split(), check=True)
                try:
                    await comm.read()
                except CommClosedError as error:
                    print(ucxx.get_config()["KEEPALIVE_INTERVAL"], str(error).split(": ")[-1])
        asyncio.run(main())
    """
    settings = {"UCX_TLS": "tcp", "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "5s"}
    assert in_own_network("true", script, **settings) == "1s Endpoint timeout\n"
