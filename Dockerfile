FROM python:3.11-slim AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
RUN python -m venv --without-pip /opt/copac

# The dependencies come first, so that a change to the source does not fetch them again.
# DRIVERS are for a site whose table is in a database.
ARG DRIVERS="psycopg[binary]"
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
 && python -m pip --python /opt/copac/bin/python install -r requirements.txt sqlalchemy $DRIVERS -c constraints.txt \
 && find /opt/copac -type d -name tests -prune -exec rm -r {} +

COPY . .
RUN python -m pip --python /opt/copac/bin/python install --no-deps .

FROM python:3.11-slim
# A new volume takes the owner and mode of the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home copac \
 && install -d -o copac -g copac -m 700 /state /out
COPY --from=build /opt/copac /opt/copac
ENV PATH=/opt/copac/bin:$PATH
USER 10001:10001
EXPOSE 7070 7071
ENTRYPOINT ["copac"]
CMD ["--help"]
